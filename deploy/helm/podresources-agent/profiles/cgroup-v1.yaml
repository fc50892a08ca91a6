cgroupVersion: 1
