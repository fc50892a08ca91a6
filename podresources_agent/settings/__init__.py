"""What the daemon can be told, and how flags, environment variables and a YAML file tell it."""
