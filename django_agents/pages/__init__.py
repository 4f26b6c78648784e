"""What the admin and the pages for approvers share. It does not need the admin."""
