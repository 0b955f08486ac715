"""Everything that does not run on the vehicle. The runtime never imports from here."""
