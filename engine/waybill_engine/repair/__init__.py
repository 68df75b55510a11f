"""Making what printers, cron jobs and scripts write into mail that any receiver takes."""
