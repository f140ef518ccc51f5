"""The backend contract, and placing and running layers through it. Names no backend."""
