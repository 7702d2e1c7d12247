"""What any program needs, and the message format: files, JSON, time, text, errors, Git and processes."""
