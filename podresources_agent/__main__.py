from podresources_agent.cli.main import main

main()
