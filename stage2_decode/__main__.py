from stage2_decode.cli import main

main(prog_name="decode")
