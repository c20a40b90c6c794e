"""Thin ROS 2 adapters around the core. The only package that imports rclpy."""
