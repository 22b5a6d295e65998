"""What every daemon needs: settings, credentials, back-off and bounded containers."""
