"""What each instruction does to a wave, whatever the stepping."""
