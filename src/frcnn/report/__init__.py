"""Pages, images and summaries for people to look at."""
