"""The demo: the main job from end to end, on a generated sample or on the user's files."""
