"""Backbones, their adaptation, model folders and export."""
