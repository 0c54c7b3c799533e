"""Native grid worlds: Level-Based Foraging, the robot warehouse, and Overcooked."""
