"""What the reference readers make of each format. One module is one format."""
