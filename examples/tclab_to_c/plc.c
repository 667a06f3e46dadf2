/* The program around the exported controller, as it would run on a PLC or a microcontroller. */

#include "controller.h"

#define BAD_SCANS_ALLOWED 12

static controller_state state;
static int bad_scans;

void plc_start(void) {
    controller_reset(&state);
    bad_scans = 0;
}

/* One scan. `power` is where the heater stands. It is changed only in automatic. Returns the controller's status. */
int plc_scan(float temperature, float set_point, int *automatic, float *power) {
    const float readings[CONTROLLER_N_OBSERVATIONS] = {temperature, set_point};
    float wanted;

    /* It is called in manual too, and is always told the real power, so that it takes over without a bump. */
    int status = controller_step(&state, readings, power, &wanted);

    /* The controller holds its action while a reading is bad. If that lasts, hand the loop to the operator. */
    bad_scans = status == CONTROLLER_BAD_READING ? bad_scans + 1 : 0;
    if (bad_scans > BAD_SCANS_ALLOWED) {
        *automatic = 0;
    }
    if (*automatic) {
        *power = wanted;
    }
    return status;
}
