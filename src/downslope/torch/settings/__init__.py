"""What an optimizer has been asked to do: its groups, their keys and schedules, and the layers of a model."""
