from hydrarig.cli.main import main

main()
