"""What turns an observation into features: state, scene, camera images and instruction."""
