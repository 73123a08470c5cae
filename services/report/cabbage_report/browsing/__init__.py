"""What the web pages show: the leaderboard across runs, and pages of a run's answers."""
