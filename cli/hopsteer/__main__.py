from hopsteer.main import main

main()
