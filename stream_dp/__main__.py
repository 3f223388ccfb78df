from stream_dp.cli.main import main

main()
