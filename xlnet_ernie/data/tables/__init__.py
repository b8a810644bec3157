"""Any table format as rows of text. `formats` lists them, and is where to add one."""
