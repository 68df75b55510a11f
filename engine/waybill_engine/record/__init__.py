"""Reading the record: a message's waybill, the live tail and statistics."""
