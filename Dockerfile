# docker build --build-arg ROS_DISTRO=humble --tag cascade-fusion .
# docker run --rm --network host --ipc host cascade-fusion \
#     ros2 launch cascade_fusion_ros fusion.launch.py visible:=/a thermal:=/b
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}
SHELL ["/bin/bash", "-c"]

WORKDIR /ws
COPY package.xml src/cascade_fusion_ros/
RUN apt-get update \
    && apt-get install -y --no-install-recommends make python3-venv \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && rosdep install --from-paths src --ignore-src -y \
    && rm -rf /var/lib/apt/lists/*

COPY . src/cascade_fusion_ros
RUN source "/opt/ros/$ROS_DISTRO/setup.bash" \
    && make -C src/cascade_fusion_ros setup \
    && src/cascade_fusion_ros/.venv/bin/python -m colcon build
ENV PATH=/ws/src/cascade_fusion_ros/.venv/bin:$PATH

# So that no container on this kind of processor has to compile the kernels when it starts.
RUN source install/setup.bash && python -c "from cascade_fusion_ros import Fuser; Fuser().warm_up()"

ENTRYPOINT ["/bin/bash", "-c", "source /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "cascade_fusion_ros", "fusion.launch.py"]
