"""The rates that all stages share. Samples, frames and steps are aligned at time zero."""

SAMPLE_RATE = 16_000  # audio samples per second
FRAME_RATE = 25  # mouth ROIs per second
STEPS_PER_FRAME = 2
STEP_RATE = FRAME_RATE * STEPS_PER_FRAME  # encoder outputs and HMM steps per second
SAMPLES_PER_STEP = SAMPLE_RATE // STEP_RATE
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE

MAX_GAP_SECONDS = 600.0  # the largest timestamp jump that is treated as a pause
