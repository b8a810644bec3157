from xlnet_ernie.cli.main import main

if __name__ == "__main__":
    main()
