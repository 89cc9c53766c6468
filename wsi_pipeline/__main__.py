from wsi_pipeline.cli.main import launch

launch()
