"""What was live at the peak."""
