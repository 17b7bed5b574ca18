"""The code interpreter's side in a sandbox. Package interpreter describes its protocol."""
