from qablate.cli.app import main

main()
