"""What a policy means, and what a change to it means, for the people who review it."""
