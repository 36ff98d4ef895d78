"""What distinguishes Control, the loop and a worker within the one turn loop."""
