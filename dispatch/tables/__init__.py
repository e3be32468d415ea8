"""Tables, their packed formats and their files."""
