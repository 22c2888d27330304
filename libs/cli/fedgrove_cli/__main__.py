from fedgrove_cli.main import main

main()
