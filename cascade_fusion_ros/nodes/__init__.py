"""The only code that imports ROS. It converts messages and wires topics."""
