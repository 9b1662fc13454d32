"""Ray Train worker groups that stay warm between tasks."""
