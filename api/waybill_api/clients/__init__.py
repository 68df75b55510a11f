"""Who is connected, and how much room each may take. Nothing here knows a protocol server."""
