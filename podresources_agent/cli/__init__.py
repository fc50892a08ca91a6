"""The podresources-agent command."""
