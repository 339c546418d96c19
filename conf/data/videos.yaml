name: videos
