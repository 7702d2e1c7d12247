"""What a host's `read_denials` is written with: finding its settings, and matching their patterns."""
