"""What all packages share: errors, files, and text as people save it."""
