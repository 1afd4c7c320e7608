from stage1_extract.cli import main

main(prog_name="extract")
