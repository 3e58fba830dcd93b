"""Puts findings into sentences. Nothing reads them back."""
