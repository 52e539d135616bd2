"""From the files in which people keep masks to each case's readers, structures and pixels."""
