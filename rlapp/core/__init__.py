"""What agents are made of. Nothing here touches files or the terminal."""
