"""Serialised ROS messages, which the nodes publish and bags store. Nothing here needs ROS."""
