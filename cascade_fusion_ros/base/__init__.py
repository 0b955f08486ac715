"""What every layer shares: errors, settings, files and images."""
