"""What `import amq` and `amq.layer` give to Python programs. The modules themselves are private."""
