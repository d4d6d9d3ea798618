from herdstat.cli.main import main

main()
