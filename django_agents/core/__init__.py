"""Values, durations, cron, retries and errors. Nothing here touches a database."""
