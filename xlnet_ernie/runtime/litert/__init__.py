"""An encoder's blocks as a LiteRT model: written at export for the server, or made for one job."""
