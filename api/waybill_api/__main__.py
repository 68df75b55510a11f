from waybill_api.cli import main

main(prog_name="waybill")
