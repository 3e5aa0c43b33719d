"""What is kept between runs: files by content, and items under one size limit."""
